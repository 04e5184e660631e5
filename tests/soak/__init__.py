"""Many conversations on every transport, under seeded faults, through a real mitmdump."""
