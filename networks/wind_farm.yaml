name: wind_farm
description: Fifty turbines wear unseen; a crew does three jobs a week, and none in a storm.
discount: 0.98

# A step is a week, and money is in thousands.
parameters:
  turbines: 50
  crew: 3          # jobs a week
  vessel: 12       # hire, in any week with a job
  penalty: 60      # a week with less than nine tenths of the farm running

state:
  weather:
    values: [calm, storm]
    observed: true
    initial: calm
    next:
      - {if: {weather: calm}, then: [0.85, 0.15]}
      - {then: [0.6, 0.4]}

components:
  turbine:
    count: turbines
    parameters:
      wear: 0.015      # good to worn in a calm week
      failure: 0.06    # worn to failed
      output: 8        # a week's sales
    differences:
      1..10: {wear: 0.025, output: 9}   # the windward row
    decisions:
      job: {options: [none, inspect, repair], default: none}
    state:
      health:
        values: [good, worn, failed]
        initial: [0.9, 0.1, 0]
        next:
          - {if: {job: repair}, then: good}
          - {if: {health: good, weather: calm}, then: {good: 1 - wear, worn: wear}}
          - {if: {health: good}, then: {good: 1 - 2 * wear, worn: 2 * wear}}
          - {if: {health: worn}, then: {worn: 1 - failure, failed: failure}}
          - {then: failed}
    sensors:
      vibration:       # an inspection reads it far better
        values: [normal, high, stopped]
        reading:
          - {if: {health: failed}, then: stopped}
          - {if: {health: good, job: inspect}, then: [0.99, 0.01, 0]}
          - {if: {health: worn, job: inspect}, then: [0.03, 0.97, 0]}
          - {if: {health: good}, then: [0.9, 0.1, 0]}
          - {then: [0.6, 0.4, 0]}
    utilities:
      sales:
        - {if: {health: [good, worn], job: [none, inspect]}, then: output}
      work:
        - {if: {job: inspect}, then: -1}
        - {if: {job: repair, health: failed}, then: -90}
        - {if: {job: repair}, then: -15}

counts:
  running: {of: turbine, if: {health: [good, worn]}}
  jobs: {of: turbine, if: {job: [inspect, repair]}}

utilities:
  vessel:
    - {if: {jobs: 1..}, then: -vessel}
  shortfall:
    - {if: {running: 0.9 * turbines..}, then: 0}
    - {then: -penalty}

forbidden:
  - {jobs: crew + 1..}
  - {jobs: 1.., weather: storm}
