"""Physical hosts under Ansible: what the controller works out for the roles, and makes of their reports."""
