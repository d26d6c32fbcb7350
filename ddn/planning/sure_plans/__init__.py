"""Plans that reach a goal whatever happens, found by search over sets of possible states."""
