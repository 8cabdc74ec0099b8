"""The daemon: sources fill the journal, and the packer moves it into archives."""
