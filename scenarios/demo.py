"""Write the demo's attack capture, from the root of the checkout: python -m scenarios.demo"""

import random
from pathlib import Path

from scenarios import attacks

START = 1_798_900_000

if __name__ == "__main__":
    rng = random.Random(0)
    attacks.mix(
        Path("pcaps/attacks.pcap"),
        attacks.read(Path("pcaps/mail.pcap"), START),
        attacks.frames(attacks.port_scan(rng, 60, spoofed=False, answered=True), START + 1),
        attacks.frames(attacks.syn_flood(rng, 100, spoofed=True, answered=True), START + 80),
        attacks.frames(attacks.land(rng, 0.2, spoofed=False, answered=False), START + 160),
        snap=96,
    )
