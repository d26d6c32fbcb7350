# A robot that may start on any floor (.) looks for the exit (G). A cell is named by its row and column.
#
#        c0 c1 c2 c3 c4 c5
#    r0   .  .  .  .  #  .
#    r1   .  #  .  .  .  .
#    r2   .  #  .  #  .  G
#
# For a maze of your own, put such a map, with no spaces, in a file such as mine.maze, and give that as the model.
name: maze
description: A robot finds its place in a maze from four wall sensors.
discount: 0.95
read_at_start: true

parameters:
  slip: 0                       # chance that a move fails

decisions:
  move: {options: [north, east, south, west]}

state:
  cell:
    values: [
      r0c0, r0c1, r0c2, r0c3, r0c4, r0c5,
      r1c0, r1c1, r1c2, r1c3, r1c4, r1c5,
      r2c0, r2c1, r2c2, r2c3, r2c4, r2c5,
    ]
    initial: [
      1/13, 1/13, 1/13, 1/13, 0, 1/13,
      1/13, 0, 1/13, 1/13, 1/13, 1/13,
      1/13, 0, 1/13, 0, 1/13, 0,
    ]
    next:
      - {if: {move: north, cell: r1c0}, then: {r0c0: 1 - slip, r1c0: slip}}
      - {if: {move: north, cell: r1c2}, then: {r0c2: 1 - slip, r1c2: slip}}
      - {if: {move: north, cell: r1c3}, then: {r0c3: 1 - slip, r1c3: slip}}
      - {if: {move: north, cell: r1c5}, then: {r0c5: 1 - slip, r1c5: slip}}
      - {if: {move: north, cell: r2c0}, then: {r1c0: 1 - slip, r2c0: slip}}
      - {if: {move: north, cell: r2c2}, then: {r1c2: 1 - slip, r2c2: slip}}
      - {if: {move: north, cell: r2c4}, then: {r1c4: 1 - slip, r2c4: slip}}
      - {if: {move: north, cell: r2c5}, then: {r1c5: 1 - slip, r2c5: slip}}
      - {if: {move: east, cell: r0c0}, then: {r0c1: 1 - slip, r0c0: slip}}
      - {if: {move: east, cell: r0c1}, then: {r0c2: 1 - slip, r0c1: slip}}
      - {if: {move: east, cell: r0c2}, then: {r0c3: 1 - slip, r0c2: slip}}
      - {if: {move: east, cell: r1c2}, then: {r1c3: 1 - slip, r1c2: slip}}
      - {if: {move: east, cell: r1c3}, then: {r1c4: 1 - slip, r1c3: slip}}
      - {if: {move: east, cell: r1c4}, then: {r1c5: 1 - slip, r1c4: slip}}
      - {if: {move: east, cell: r2c4}, then: {r2c5: 1 - slip, r2c4: slip}}
      - {if: {move: south, cell: r0c0}, then: {r1c0: 1 - slip, r0c0: slip}}
      - {if: {move: south, cell: r0c2}, then: {r1c2: 1 - slip, r0c2: slip}}
      - {if: {move: south, cell: r0c3}, then: {r1c3: 1 - slip, r0c3: slip}}
      - {if: {move: south, cell: r0c5}, then: {r1c5: 1 - slip, r0c5: slip}}
      - {if: {move: south, cell: r1c0}, then: {r2c0: 1 - slip, r1c0: slip}}
      - {if: {move: south, cell: r1c2}, then: {r2c2: 1 - slip, r1c2: slip}}
      - {if: {move: south, cell: r1c4}, then: {r2c4: 1 - slip, r1c4: slip}}
      - {if: {move: south, cell: r1c5}, then: {r2c5: 1 - slip, r1c5: slip}}
      - {if: {move: west, cell: r0c1}, then: {r0c0: 1 - slip, r0c1: slip}}
      - {if: {move: west, cell: r0c2}, then: {r0c1: 1 - slip, r0c2: slip}}
      - {if: {move: west, cell: r0c3}, then: {r0c2: 1 - slip, r0c3: slip}}
      - {if: {move: west, cell: r1c3}, then: {r1c2: 1 - slip, r1c3: slip}}
      - {if: {move: west, cell: r1c4}, then: {r1c3: 1 - slip, r1c4: slip}}
      - {if: {move: west, cell: r1c5}, then: {r1c4: 1 - slip, r1c5: slip}}
      - {if: {move: west, cell: r2c5}, then: {r2c4: 1 - slip, r2c5: slip}}
      # A robot that meets a wall stays where it is. The table covers the walls' own cells too.
      - {if: {cell: r0c0}, then: r0c0}
      - {if: {cell: r0c1}, then: r0c1}
      - {if: {cell: r0c2}, then: r0c2}
      - {if: {cell: r0c3}, then: r0c3}
      - {if: {cell: r0c4}, then: r0c4}
      - {if: {cell: r0c5}, then: r0c5}
      - {if: {cell: r1c0}, then: r1c0}
      - {if: {cell: r1c1}, then: r1c1}
      - {if: {cell: r1c2}, then: r1c2}
      - {if: {cell: r1c3}, then: r1c3}
      - {if: {cell: r1c4}, then: r1c4}
      - {if: {cell: r1c5}, then: r1c5}
      - {if: {cell: r2c0}, then: r2c0}
      - {if: {cell: r2c1}, then: r2c1}
      - {if: {cell: r2c2}, then: r2c2}
      - {if: {cell: r2c3}, then: r2c3}
      - {if: {cell: r2c4}, then: r2c4}
      - {if: {cell: r2c5}, then: r2c5}

sensors:
  north:
    values: [open, wall]
    reading:
      - {if: {cell: [r1c0, r1c2, r1c3, r1c5, r2c0, r2c2, r2c4, r2c5]}, then: open}
      - {then: wall}
  east:
    values: [open, wall]
    reading:
      - {if: {cell: [r0c0, r0c1, r0c2, r1c2, r1c3, r1c4, r2c4]}, then: open}
      - {then: wall}
  south:
    values: [open, wall]
    reading:
      - {if: {cell: [r0c0, r0c2, r0c3, r0c5, r1c0, r1c2, r1c4, r1c5]}, then: open}
      - {then: wall}
  west:
    values: [open, wall]
    reading:
      - {if: {cell: [r0c1, r0c2, r0c3, r1c3, r1c4, r1c5, r2c5]}, then: open}
      - {then: wall}

utilities:
  effort: -1

endings:
  exit: {if: {cell: r2c5}}
