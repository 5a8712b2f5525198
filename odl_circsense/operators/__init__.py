"""Linear ODL operators with exact adjoints."""
