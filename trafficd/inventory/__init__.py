"""Which protocol each service speaks, by the consensus of its flows.

A service is a server's address, transport and port, within one tenant.
"""
