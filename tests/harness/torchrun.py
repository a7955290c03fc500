"""The command that starts two processes of a script, which meet on the loopback interface."""

import sys

TORCHRUN = [
    *("env", "OMP_NUM_THREADS=1", "GLOO_SOCKET_IFNAME=lo"),
    *(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"),
    *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
]
