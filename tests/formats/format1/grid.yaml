format: 1
name: grid
description: A robot on a slippery 4x3 grid heads for a goal that lies next to a trap.
discount: 0.9
parameters:
  slip: 0.1
  ahead: 1 - 2 * slip
  step_cost: 0.04
decisions:
  move: {options: [north, east, south, west]}
state:
  cell:
    values: [x0y0, x1y0, x2y0, x3y0, x0y1, x2y1, x3y1, x0y2, x1y2, x2y2, x3y2]
    observed: true
    initial: x0y0
    next:
    - {if: {cell: x0y0, move: north}, then: {x0y1: ahead, x0y0: slip, x1y0: slip}}
    - {if: {cell: x0y0, move: east}, then: {x1y0: ahead, x0y1: slip, x0y0: slip}}
    - {if: {cell: x0y0, move: south}, then: {x0y0: ahead + slip, x1y0: slip}}
    - {if: {cell: x0y0, move: west}, then: {x0y0: ahead + slip, x0y1: slip}}
    - {if: {cell: x1y0, move: north}, then: {x1y0: ahead, x0y0: slip, x2y0: slip}}
    - {if: {cell: x1y0, move: east}, then: {x2y0: ahead, x1y0: 2 * slip}}
    - {if: {cell: x1y0, move: south}, then: {x1y0: ahead, x2y0: slip, x0y0: slip}}
    - {if: {cell: x1y0, move: west}, then: {x0y0: ahead, x1y0: 2 * slip}}
    - {if: {cell: x2y0, move: north}, then: {x2y1: ahead, x1y0: slip, x3y0: slip}}
    - {if: {cell: x2y0, move: east}, then: {x3y0: ahead, x2y1: slip, x2y0: slip}}
    - {if: {cell: x2y0, move: south}, then: {x2y0: ahead, x3y0: slip, x1y0: slip}}
    - {if: {cell: x2y0, move: west}, then: {x1y0: ahead, x2y0: slip, x2y1: slip}}
    - {if: {cell: x3y0, move: north}, then: {x3y1: ahead, x2y0: slip, x3y0: slip}}
    - {if: {cell: x3y0, move: east}, then: {x3y0: ahead + slip, x3y1: slip}}
    - {if: {cell: x3y0, move: south}, then: {x3y0: ahead + slip, x2y0: slip}}
    - {if: {cell: x3y0, move: west}, then: {x2y0: ahead, x3y0: slip, x3y1: slip}}
    - {if: {cell: x0y1, move: north}, then: {x0y2: ahead, x0y1: 2 * slip}}
    - {if: {cell: x0y1, move: east}, then: {x0y1: ahead, x0y2: slip, x0y0: slip}}
    - {if: {cell: x0y1, move: south}, then: {x0y0: ahead, x0y1: 2 * slip}}
    - {if: {cell: x0y1, move: west}, then: {x0y1: ahead, x0y0: slip, x0y2: slip}}
    - {if: {cell: x2y1, move: north}, then: {x2y2: ahead, x2y1: slip, x3y1: slip}}
    - {if: {cell: x2y1, move: east}, then: {x3y1: ahead, x2y2: slip, x2y0: slip}}
    - {if: {cell: x2y1, move: south}, then: {x2y0: ahead, x3y1: slip, x2y1: slip}}
    - {if: {cell: x2y1, move: west}, then: {x2y1: ahead, x2y0: slip, x2y2: slip}}
    - {if: {cell: x0y2, move: north}, then: {x0y2: ahead + slip, x1y2: slip}}
    - {if: {cell: x0y2, move: east}, then: {x1y2: ahead, x0y2: slip, x0y1: slip}}
    - {if: {cell: x0y2, move: south}, then: {x0y1: ahead, x1y2: slip, x0y2: slip}}
    - {if: {cell: x0y2, move: west}, then: {x0y2: ahead + slip, x0y1: slip}}
    - {if: {cell: x1y2, move: north}, then: {x1y2: ahead, x0y2: slip, x2y2: slip}}
    - {if: {cell: x1y2, move: east}, then: {x2y2: ahead, x1y2: 2 * slip}}
    - {if: {cell: x1y2, move: south}, then: {x1y2: ahead, x2y2: slip, x0y2: slip}}
    - {if: {cell: x1y2, move: west}, then: {x0y2: ahead, x1y2: 2 * slip}}
    - {if: {cell: x2y2, move: north}, then: {x2y2: ahead, x1y2: slip, x3y2: slip}}
    - {if: {cell: x2y2, move: east}, then: {x3y2: ahead, x2y2: slip, x2y1: slip}}
    - {if: {cell: x2y2, move: south}, then: {x2y1: ahead, x3y2: slip, x1y2: slip}}
    - {if: {cell: x2y2, move: west}, then: {x1y2: ahead, x2y1: slip, x2y2: slip}}
    - {if: {cell: x3y1}, then: x3y1}
    - {if: {cell: x3y2}, then: x3y2}
utilities:
  effort: -step_cost
endings:
  goal:
    if:
      cell: x3y2
    value: 1
  trap:
    if:
      cell: x3y1
    value: -1
