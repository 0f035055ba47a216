"""The verified benchmark."""
