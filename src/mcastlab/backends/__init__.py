"""Where nodes live: in the emulator, on physical hosts, or in a guest kernel."""
