import socket

from podyard.base.sockets import listen_at, reserve_port


def free_port(*, reserved):
    with listen_at("127.0.0.1", 0) as listener:
        if reserved:
            reserve_port(listener)
        return listener.getsockname()[1]


def test_a_reserved_port_goes_only_to_a_server_that_names_it():
    """Left to chance, about thirty of these draws would meet one."""
    reserved = {free_port(reserved=True) for _ in range(100)}
    assert reserved.isdisjoint(free_port(reserved=False) for _ in range(3000))
    socket.create_server(("127.0.0.1", reserved.pop())).close()
