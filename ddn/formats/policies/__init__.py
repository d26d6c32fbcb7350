"""Policy files: ddn's own, and other solvers' alpha vectors."""
