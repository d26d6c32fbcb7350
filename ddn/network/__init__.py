"""The network that people build and edit. Nothing else in ddn imports pgmpy."""
