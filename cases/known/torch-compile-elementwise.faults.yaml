# Inductor's own code for elementwise ops. Each was reproduced with torch 2.13.0 alone, on a CPU.
backend: torch-compile
checked: "2.13.0"
device: cpu
faults:
  - id: torch-compile-expm1-subtracts-one
    title: expm1, elu and selu compute exp(x) - 1
    when: {op: [expm1, elu, selu]}
    fails:
      - {when: {op: expm1}, output: values, gives: exp(x) - 1}
      - {when: {op: elu}, output: values, at: x < 0, gives: alpha * (exp(x) - 1)}
      - {when: {op: selu}, output: values, at: x < 0, gives: 1.7580993408473766 * (exp(x) - 1)}
    why: The vector code is written that way, so expm1(1e-10) is 0.
    against_docs: "torch.special.expm1: it provides greater precision than exp(x) - 1 for small values of x"
    case:
      op: expm1
      inputs:
        x: {shape: [50], fill: 1.0e-4}

  - id: torch-compile-inverse-hyperbolics-by-logarithms
    title: atanh loses small values, and acosh overflows or loses digits near 1
    when: {op: [atanh, acosh]}
    fails:
      - {when: {op: atanh}, output: values, gives: log((1 + x) / (1 - x)) / 2}
      - {when: {op: acosh}, output: values, gives: log(x + sqrt(x * x - 1))}
    why: The vector code takes the textbook logarithms, so atanh(1e-10) is 0, and acosh(1e30) is infinite.
    category: policy
    case:
      op: atanh
      inputs:
        x: {shape: [50], fill: 1.0e-4}

  - id: torch-compile-floor-of-a-rounded-quotient
    title: floor_divide and remainder of floats round the quotient before they take its floor
    when: {op: [floor_divide, remainder], result.dtype: floats}
    fails:
      - {when: {op: floor_divide}, gives: floor(x / y)}
      - {when: {op: remainder}, output: values, gives: x - y * floor(x / y)}
      - {when: {op: remainder}, output: grad.y, gives: -grad * floor(x / y)}
    why: So 1.0 // 0.1 is 10, and 1e10 % 3 is 0. Eager mode and Python give 9 and 1.
    against_docs: "torch.remainder: it computes Python's modulus operation"
    case:
      op: floor_divide
      inputs:
        x: {values: [1, 5]}
        y: {values: [0.1, 2]}

  - id: torch-compile-nextafter-of-halves
    title: nextafter of halves does not move
    when: {op: nextafter, result.dtype: halves}
    fails: {gives: x}
    why: It takes the next float32, which rounds back to where it began.
    against_docs: "torch.nextafter: the next floating-point value after input towards other"
    case:
      op: nextafter
      inputs:
        x: {dtype: float16, values: [0.75, 2]}
        y: {dtype: float16, values: [-1.5, 3]}
