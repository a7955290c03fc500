/* The harness defines __shared__ as static, and the kernels have no other static variables. This
   script puts them in one section, so that the harness can poison it before each thread block. */
SECTIONS {
  .cuda_shared : {
    cuda_shared_begin = .;
    *.cu.o(.bss .bss.*)
    cuda_shared_end = .;
  }
} INSERT AFTER .data;
