"""Reading and writing files. ddn's own model file is here; `logs`, `policies` and `foreign` hold the rest."""
