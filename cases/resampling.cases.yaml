inputs:
  x: {values: [[[10, 20, 40]]]}
op: interpolate
cases:
  - name: nearest takes the source of an element's left edge
    note: The sources are floor(i * 3/5).
    args: {size: 5}
    expect: {values: [[[10, 10, 20, 20, 40]]], grad: {x: [[[2, 2, 1]]]}}

  - name: nearest-exact takes the source of its centre
    note: The sources are floor((i + 1/2) * 3/5).
    args: {size: 5, mode: nearest-exact}
    expect: {values: [[[10, 10, 20, 40, 40]]]}

  - name: linear holds the ends, with gradients
    note: The coordinates are i/2 - 1/4.
    args: {scale_factor: 2, mode: linear}
    grad: {values: [[[4, 8, 0, 0, 40, 400]]]}
    expect: {values: [[[10, 12.5, 17.5, 25, 35, 40]]], grad: {x: [[[10, 12, 430]]]}}

  - name: align_corners lines up the centres of the ends
    args: {size: 5, mode: linear, align_corners: true}
    expect: {values: [[[10, 15, 20, 30, 40]]]}

  - name: coordinates follow the factor
    note: They are (i + 1/2) / 1.5 - 1/2, though the size is rounded down to 4.
    args: {scale_factor: 1.5, mode: linear}
    expect: {values: [[[10, 15, 23.33333, 36.66667]]]}

  - name: coordinates follow the rounded size
    note: They are (i + 1/2) * 3/4 - 1/2.
    args: {scale_factor: 1.5, mode: linear, recompute_scale_factor: true}
    expect: {values: [[[10, 16.25, 27.5, 40]]]}

  - name: bilinear, with a size for each axis
    matrix: {dtype: [float32, bfloat16]}
    inputs: {x: {dtype: $dtype, values: [[[[0, 8], [16, 40]]]]}}
    args: {size: [1, 4], mode: bilinear}
    expect: {values: [[[[8, 12, 20, 24]]]], dtype: $dtype}

  - name: bicubic overshoots
    note: Midway between two elements, with a = -3/4, the weights are -3/32, 19/32, 19/32 and -3/32.
    inputs: {x: {values: [[[[0, 32, 32, 0]]]]}}
    args: {size: 1, mode: bicubic}
    expect: {values: [[[[38]]]]}

  - name: antialias widens the filter
    note: The weights are 1/4, 3/4, 3/4 and 1/4. Those inside the image add up to 7/4.
    inputs: {x: {values: [[[[7, 14, 28, 56], [7, 14, 28, 56]]]]}}
    args: {size: 2, mode: bilinear, antialias: true}
    expect: {values: [[[[13, 38], [13, 38]]]]}

  - name: area is an adaptive mean
    args: {size: 2, mode: area}
    expect: {values: [[[15, 30]]]}

  - name: margins are listed from the last axis backward
    op: pad
    matrix: {dtype: [float32, int32]}
    inputs: {x: {dtype: $dtype, values: [[1, 2]]}}
    args: {pad: [1, 0, 0, 1], value: 7}
    expect: {values: [[7, 1, 2], [7, 7, 7]], dtype: $dtype}

  - name: reflect does not repeat the end
    op: pad
    args: {pad: [2, 1], mode: reflect}
    expect: {values: [[[40, 20, 10, 20, 40, 20]]], grad: {x: [[[1, 3, 2]]]}}

  - name: replicate repeats the end
    op: pad
    args: {pad: [2, 1], mode: replicate}
    expect: {values: [[[10, 10, 10, 20, 40, 40]]], grad: {x: [[[3, 1, 2]]]}}

  - name: circular wraps around
    op: pad
    args: {pad: [1, 2], mode: circular}
    expect: {values: [[[40, 10, 20, 40, 10, 20]]]}

  - name: a negative margin cuts
    op: pad
    args: {pad: [-1, 1]}
    expect: {values: [[[20, 40, 0]]], grad: {x: [[[0, 1, 1]]]}}
