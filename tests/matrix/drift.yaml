description: No decisions and no utilities, so only something to track.
state:
  wear: {values: [ok, worn], initial: [0.9, 0.1], next: {given: [wear], table: [[0.8, 0.2], [0, 1]]}}
sensors:
  heat: {sd: 2, reading: [{if: {wear: ok}, then: {mean: 60}}, {then: {mean: 64}}]}
