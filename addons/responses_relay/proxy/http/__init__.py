"""HTTP requests: the hooks, and the driver that carries out an exchange's commands."""
