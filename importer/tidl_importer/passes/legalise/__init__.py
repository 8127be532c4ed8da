"""Rules that write what the device lacks in the forms that it has."""
