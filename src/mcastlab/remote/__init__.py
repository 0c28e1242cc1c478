"""Work in another process, kernel or machine: the channel to it, and programs that run there."""
