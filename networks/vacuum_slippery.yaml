# A sure plan must retry its moves:
#   ddn plan vacuum_slippery --goal dirt_a=clean --goal dirt_b=clean
name: vacuum_slippery
description: The vacuum world, where a move may fail.
discount: 0.9
read_at_start: true

parameters:
  slip: 0.2                     # chance that a move fails

decisions:
  action: {options: [left, right, suck, wait], default: wait}

state:
  room:                         # A is on the left
    values: [A, B]
    observed: true
    initial: [0.5, 0.5]
    next:
      - {if: {action: left, room: B}, then: [1 - slip, slip]}
      - {if: {action: right, room: A}, then: [slip, 1 - slip]}
      - {if: {room: A}, then: A}
      - {then: B}
  dirt_a:
    values: [clean, dirty]
    initial: [0.5, 0.5]
    next:
      - {if: {action: suck, room: A}, then: clean}
      - {if: {dirt_a: dirty}, then: dirty}
      - {then: clean}
  dirt_b:
    values: [clean, dirty]
    initial: [0.5, 0.5]
    next:
      - {if: {action: suck, room: B}, then: clean}
      - {if: {dirt_b: dirty}, then: dirty}
      - {then: clean}

sensors:
  floor:                        # of the room that the robot is in
    values: [clean, dirty]
    reading:
      - {if: {room: A, dirt_a: dirty}, then: dirty}
      - {if: {room: B, dirt_b: dirty}, then: dirty}
      - {then: clean}

utilities:
  mess_a: [{if: {next.dirt_a: dirty}, then: -1}]
  mess_b: [{if: {next.dirt_b: dirty}, then: -1}]
  power: [{if: {action: [left, right, suck]}, then: -0.1}]
