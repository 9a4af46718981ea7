"""Industrial protocols: Modbus and DNP3."""

import asyncio
from functools import partial

from lab import SERVER, Lab, scene


@scene(8)
def pymodbus(lab: Lab) -> None:
    from pymodbus.client import ModbusTcpClient
    from pymodbus.datastore import ModbusServerContext, ModbusSlaveContext
    from pymodbus.server import StartTcpServer

    def python() -> None:
        with ModbusTcpClient(SERVER) as link:
            reads = [link.read_coils, link.read_discrete_inputs, link.read_holding_registers, link.read_input_registers]
            steps = [lambda read=read, count=count: read(1, count) for read in reads for count in [lab.size(1, 120)]]
            steps += [lambda: link.write_coil(1, True), lambda: link.write_register(2, 7), link.read_device_information]
            steps += [
                lambda: link.write_registers(1, [0] * lab.size(1, 30)),
                lambda: link.read_holding_registers(65530, 99),
            ]
            for step in lab.some(steps, 1, 4) * lab.size(1, 8):
                step()

    def mbpoll() -> None:
        lab.run(f"mbpoll -t {lab.choice('0134')} -c {lab.size(1, 100)} -l 20 {lab.maybe('-1')} {SERVER}", seconds=0.4)

    lab.serve(
        lambda: StartTcpServer(context=ModbusServerContext(ModbusSlaveContext()), address=("", 502)), {502: "modbus"}
    )
    lab.play(18, python, python, mbpoll)


@scene(14)
def dnp3py(lab: Lab) -> None:
    from dnp3 import database, master, outstation
    from dnp3.application import builder
    from dnp3.core.enums import FunctionCode

    async def station() -> None:
        points = database.Database()
        for i in range(lab.size(1, 40)):
            points.add_binary_input(i, database.BinaryInputConfig())
        for i in range(lab.size(1, 30) - 1):
            points.add_analog_input(i, database.AnalogInputConfig())
        points.add_binary_output(0, database.BinaryOutputConfig())
        unit = outstation.Outstation(database=points, config=outstation.OutstationConfig(address=1))
        await outstation.OutstationTcpRunner(outstation=unit, host=SERVER, port=20000).run()

    async def poll() -> None:
        reset = lab.choices(list(master.LinkResetPolicy), k=1)[0]
        unit = master.Master(
            handler=master.DefaultSOEHandler(), config=master.MasterConfig(address=2, outstation_address=1)
        )
        async with master.MasterTcpRunner(master=unit, host=SERVER, port=20000, link_reset=reset) as link:

            async def operate() -> None:
                commands = unit.command_builder()
                commands.latch_on(0)
                await link.request(unit.build_select(commands.build_select()))
                await link.request(unit.build_operate(commands.build_operate()))

            steps = [
                link.integrity_poll,
                link.class_poll,
                link.class_poll,
                link.enable_unsolicited,
                link.disable_unsolicited,
            ]
            steps += [
                lambda: link.request(unit.build_delay_measure()),
                lambda: link.request(unit.build_range_poll(1, 2, 0, 0)),
                operate,
            ]
            requests = [
                builder.build_cold_restart_request(),
                builder.build_warm_restart_request(),
                builder.build_class_poll(lab.chance(), lab.chance(), True),
                builder.build_enable_unsolicited_request(lab.chance(), lab.chance(), True),
                builder.build_all_objects_request(FunctionCode.READ, lab.choice([1, 10, 20, 30]), 0),
                builder.build_all_objects_request(FunctionCode.IMMEDIATE_FREEZE, 20, 0),
            ]
            steps += [partial(link.request, request) for request in requests]
            for step in lab.some(steps, 1, lab.choice([1, 1, 3, 9])):
                await step()
        await asyncio.sleep(0.05)

    lab.serve(station, {20000: "dnp3"})
    lab.play(12, poll)
