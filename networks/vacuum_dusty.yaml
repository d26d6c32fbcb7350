# The robot can never be sure that both rooms are clean:
#   ddn plan vacuum_dusty --goal dirt_a=clean --goal dirt_b=clean
name: vacuum_dusty
description: The vacuum world, where dirt may reappear in the room that the robot is not in.
discount: 0.9
read_at_start: true

parameters:
  dust: 0.1                     # chance in each step that the other room gets dirty

decisions:
  action: {options: [left, right, suck, wait], default: wait}

state:
  room:                         # A is on the left
    values: [A, B]
    observed: true
    initial: [0.5, 0.5]
    next:
      - {if: {action: left}, then: A}
      - {if: {action: right}, then: B}
      - {if: {room: A}, then: A}
      - {then: B}
  dirt_a:
    values: [clean, dirty]
    initial: [0.5, 0.5]
    next:
      - {if: {action: suck, room: A}, then: clean}
      - {if: {dirt_a: dirty}, then: dirty}
      - {if: {next.room: B}, then: [1 - dust, dust]}
      - {then: clean}
  dirt_b:
    values: [clean, dirty]
    initial: [0.5, 0.5]
    next:
      - {if: {action: suck, room: B}, then: clean}
      - {if: {dirt_b: dirty}, then: dirty}
      - {if: {next.room: A}, then: [1 - dust, dust]}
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
