"""Industrial and monitoring protocols outside the classes."""

import asyncio
import time

from lab import CLIENT, SERVER, Lab, capture_at, scene


@scene(3)
def opc_ua(lab: Lab) -> None:
    import asyncua

    async def server() -> None:
        station = asyncua.Server()
        await station.init()
        station.set_endpoint(f"opc.tcp://{SERVER}:4840/{lab.word()}")
        async with station:
            await asyncio.sleep(100)

    async def client() -> None:
        link = asyncua.Client(f"opc.tcp://{lab.host}:4840/{lab.word()}")
        if lab.chance(0.3):
            await link.connect_and_get_server_endpoints()
            return
        async with link:
            for _ in range(lab.size(1, 6)):
                await lab.choice([link.nodes.objects.get_children, link.get_namespace_array])()

    lab.serve(server, {4840: "other"})
    lab.play(5, client)


@scene(3)
def s7(lab: Lab) -> None:
    import snap7

    def client() -> None:
        link = snap7.client.Client()
        link.connect(SERVER, 0, 1, 102)
        steps = [
            lambda: link.db_read(1, 0, lab.size(1, 90)),
            lambda: link.db_write(1, 0, bytearray(lab.size(1, 40))),
            link.get_cpu_state,
        ]
        for step in lab.some(steps, 1, 3) * lab.size(1, 6):
            step()
        link.disconnect()

    lab.serve(lambda: snap7.server.mainloop(102), {102: "other"})
    lab.play(6, client)


@scene(3)
def iec_104(lab: Lab) -> None:
    def server() -> None:
        import c104

        outstation = c104.Server(ip=SERVER, port=2404)
        station = outstation.add_station(common_address=1)
        for address in range(1, lab.size(2, 40)):
            station.add_point(io_address=address, type=lab.choice([c104.Type.M_ME_NC_1, c104.Type.M_SP_NA_1]))
        outstation.start()
        time.sleep(100)

    def client() -> None:
        import c104

        master = c104.Client()
        master.add_connection(
            ip=SERVER, port=2404, init=lab.choice([c104.Init.ALL, c104.Init.INTERROGATION])
        ).add_station(common_address=1)
        master.start()
        time.sleep(1.5)
        master.stop()

    lab.serve(server, {2404: "other"})
    lab.play(3, client)


@scene(2)
def ethernet_ip(lab: Lab) -> None:
    tag = lab.word(2, 6)
    lab.serve(f"python -m cpppo.server.enip -a {SERVER} {tag}=INT[100]", {44818: "other"}, udp={44818: "other"})
    client = f"python -m cpppo.server.enip.client -a {SERVER}"
    lab.play(
        6,
        lambda: f"{client} -r {lab.size(1, 6)} '{tag}[0-{lab.size(1, 90)}]'",
        lambda: f"{client} {lab.maybe('--udp')} -i",
    )


@scene(3)
def bacnet(lab: Lab) -> None:
    lab.serve(f"python -m bacpypes3 --address {SERVER}/24 --instance 9 --name {lab.word(2, 6)}", udp={47808: "other"})

    def read() -> None:
        lines = [
            f"read {SERVER} device,9 {name}\n" for name in lab.some(["object-name", "object-list", "vendor-name"], 1, 9)
        ]
        lab.run(f"python -m bacpypes3 --address {CLIENT}/24:{lab.randint(40000, 47000)}", lines, pause=0.2)

    lab.play(3, read)


@scene(3)
def monitoring(lab: Lab) -> None:
    zabbix = lab.write("zabbix.conf", f"Server={CLIENT}\nAllowRoot=1\nLogType=console\nPidFile=/mnt/zabbix.pid")
    lab.serve(f"zabbix_agentd -f -c {zabbix}", {10050: "other"})
    lab.serve(
        "socat -u UDP-RECV:25826 /dev/null & socat -u UDP-RECV:2055 /dev/null", udp={25826: "other", 2055: "other"}
    )

    def zabbix_get() -> None:
        import socket

        key = lab.choice(["agent.ping", "system.uname", "system.cpu.load[all,avg1]", "vfs.fs.size[/,free]"]).encode()
        with socket.create_connection((SERVER, 10050)) as link:
            link.sendall(b"ZBXD\1" + len(key).to_bytes(8, "little") + key)
            link.recv(4096)

    def collectd() -> None:
        plugins = "\n".join(f"LoadPlugin {name}" for name in ("network", "cpu", "memory", "load", "interface"))
        config = lab.write("collectd.conf", f'Interval 0.2\n{plugins}\n<Plugin network>\nServer "{SERVER}"\n</Plugin>')
        lab.run(f"collectd -f -C {config}", seconds=2)

    def netflow() -> str:
        return f"softflowd -d -r {capture_at(lab.take, 'client')} -v {lab.choice([5, 9, 10])} -n {SERVER}:2055 -c none -p /mnt/flow.pid"

    lab.play(5, zabbix_get)
    lab.play(3, collectd, netflow, netflow)
