description: Repeated components with counts, a Gaussian sensor in each, a shared crew and a horizon.
horizon: 4
discount: 0.9
parameters: {stall: 4}
components:
  fan:
    count: 2
    decisions:
      swap: {options: [no, yes], default: no}
    state:
      blade:
        values: [ok, bent]
        initial: [0.9, 0.1]
        next: [{if: {swap: yes}, then: ok}, {if: {blade: ok}, then: [0.8, 0.2]}, {then: bent}]
    sensors:
      hum: {sd: 1, reading: [{if: {blade: ok}, then: {mean: 0}}, {then: {mean: 6}}]}
    utilities:
      parts: [{if: {swap: yes}, then: -2}]
    final_utilities:
      scrap: [{if: {blade: ok}, then: 1}]
counts:
  bent: {of: fan, if: {blade: bent}}
  swaps: {of: fan, if: {swap: yes}}
utilities:
  stalling: {given: [bent], table: [0, -2, -2 * stall]}
forbidden:
  - {swaps: 2..}
