"""The case file: its tables, loading into it, and assembling exchanges from their fragments."""
