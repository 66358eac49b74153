# PyTorch's reductions. Each was reproduced with torch 2.13.0 alone.
backend: torch
checked: "2.13.0"
device: cpu
faults:
  - id: torch-reduction-in-place
    title: A reduction along an axis of size 1 into its own input reads the cleared destination
    when: {op: [sum, nansum, mean, nanmean, prod], in_place: true, length: 1}
    fails:
      - {when: {op: [sum, nansum, mean, nanmean]}, gives: 0}
      - {when: {op: prod}, gives: 1}
    why: The destination is filled with the identity first, and is not checked for overlap. So [[3]] sums to 0.
    case:
      op: sum
      inputs:
        x: {values: [[3]]}
      args: {axis: 1, keepdims: true}
      out: x
