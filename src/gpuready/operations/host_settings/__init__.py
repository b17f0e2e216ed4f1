"""What a cluster or the site asks of the host itself, a module for each setting.

They are made in the order of their names, so a sysctl comes after the module that brings it.
"""
