"""Feeds the packer from the files of watched folders."""
