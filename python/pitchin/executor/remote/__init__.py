"""The program that runs in each workspace. It imports only the standard library and cloudpickle.

Its source is sent over the stream and imported under another name, so its own imports are relative.
"""
