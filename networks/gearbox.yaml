name: gearbox
description: A gearbox whose teeth wear unseen, watched by sensors that read numbers. One step is a week.
discount: 0.98

parameters:
  overhaul_cost: 6000
  outage_cost: 20000
  temperature_sd: 3

decisions:
  maintain: {options: [none, overhaul], default: none}

state:
  wear:
    values: [good, pitted, cracked, failed]
    initial: [0.9, 0.1, 0, 0]
    next:
      - {if: {maintain: overhaul}, then: good}
      - {if: {wear: good}, then: [0.96, 0.04, 0, 0]}
      - {if: {wear: pitted}, then: [0, 0.9, 0.09, 0.01]}
      - {if: {wear: cracked}, then: [0, 0, 0.75, 0.25]}
      - {then: failed}

sensors:
  temperature:
    description: Of the oil, in degrees Celsius.
    reading:
      - {if: {wear: good}, then: {mean: 60, sd: temperature_sd}}
      - {if: {wear: pitted}, then: {mean: 63, sd: temperature_sd}}
      - {if: {wear: cracked}, then: {mean: 67, sd: 4}}
      - {then: {mean: 80, sd: 6}}
  shake:
    description: Vibration across and along the shaft, in mm/s.
    columns: [radial, axial]
    covariance: [[0.25, 0.1], [0.1, 0.16]]
    reading:
      - {if: {wear: good}, then: {mean: [2.0, 1.5]}}
      - {if: {wear: pitted}, then: {mean: [2.5, 1.5]}}
      - {if: {wear: cracked}, then: {mean: [2.9, 2.1]}}
      - {then: {mean: [6, 4], sd: [1.5, 1]}}
  debris:
    description: Iron in the oil, in parts per million.
    values: [low, raised, high]
    thresholds: [40, 100]
    reading:
      - {if: {wear: good}, then: [0.85, 0.13, 0.02]}
      - {if: {wear: pitted}, then: [0.55, 0.35, 0.1]}
      - {then: [0.2, 0.4, 0.4]}

utilities:
  work:
    - {if: {maintain: overhaul}, then: -overhaul_cost}
  outage:
    - {if: {wear: failed}, then: -outage_cost}
