# PyTorch on CUDA. These were found by reading its source, and none has been reproduced on a card.
backend: torch
device: cuda
faults:
  - id: torch-cuda-half-scans
    title: On CUDA, running sums and products accumulate in float16 or bfloat16
    read_in: ScanUtils.cuh of torch 2.13.0, CumsumKernel.cu, CumprodKernel.cu and LogcumsumexpKernel.cu
    when: {op: [cumsum, cumprod, logcumsumexp], result.dtype: halves, length: {min: 2}}
    fails: {instead: accumulates in half precision}
    why: >-
      The scan is instantiated for the tensor's own type, so each partial result is rounded to it. Down a column
      it goes in order, and 3,000 float16 ones end at 2048. Along rows it goes by Sklansky's method. A tensor of
      one row goes to CUB, whose order this entry may not explain.
    category: policy
    case:
      op: cumsum
      inputs:
        x: {dtype: float16, shape: [3000, 2], fill: 1}
      args: {axis: 0}
