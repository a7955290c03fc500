/* The harness spells __shared__ as static, and kernels have no other statics. Gathering them lets it
   poison shared memory before each thread block. */
SECTIONS {
  .cuda_shared : {
    cuda_shared_begin = .;
    *.cu.o(.bss .bss.*)
    cuda_shared_end = .;
  }
} INSERT AFTER .data;
