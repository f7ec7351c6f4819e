"""The Windows calls that the standard library lacks. Import these modules only there."""
