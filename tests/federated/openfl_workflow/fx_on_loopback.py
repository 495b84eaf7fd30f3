"""OpenFL's `fx` command, with the aggregator on loopback. OpenFL has no setting for that."""

from openfl.interface.cli import entry
from openfl.transport import AggregatorGRPCServer

get_server = AggregatorGRPCServer.get_server


def get_server_on_loopback(self):
    self.uri = self.uri.replace("[::]", "127.0.0.1")
    return get_server(self)


AggregatorGRPCServer.get_server = get_server_on_loopback
entry()
