"""Calls and streams: RTP, STUN and WebRTC."""

import asyncio
import time
from pathlib import Path

from lab import CLIENT, SERVER, Lab, scene

from scenes.web import CHROMIUM

STUN = {3478: "stun"}


@scene(6)
def ffmpeg(lab: Lab) -> None:
    """RTCP goes to the next port, and is `other`."""
    lab.serve("socat -u UDP-RECV:5004 /dev/null & socat -u UDP-RECV:5005 /dev/null", udp={5004: "rtp", 5005: "other"})
    sound = "-f lavfi -i anoisesrc=r={}:n={}:a=0.2 -ac 1 -c:a "
    picture = (
        f"-f lavfi -i testsrc2=s={lab.choice(['176x144', '320x240', '640x360'])}:r={lab.choice([15, 25, 30])} -c:v "
    )

    def stream() -> str:
        samples = lab.choice([160, 160, 160, 240, 80])
        source = lab.choice(
            [
                sound.format(8000, samples) + lab.choice(["pcm_mulaw", "pcm_alaw"]),
                sound.format(8000, samples) + "g726le -b:a 32k",
                sound.format(16000, 320) + "g722",
                sound.format(48000, 960) + f"libopus -b:a {lab.size(12, 64)}k",
                sound.format(48000, 960) + f"libopus -b:a {lab.size(12, 64)}k -vbr off",
                sound.format(8000, 160) + "libspeex",
                picture + "libx264 -preset ultrafast -tune zerolatency",
                picture + "mpeg4",
            ]
        )
        secure = lab.maybe(f"-srtp_out_suite AES_CM_128_HMAC_SHA1_80 -srtp_out_params {'A' * 40}", 0.3)
        return f"ffmpeg -nostdin -v error -re {source} -t 1.3 -f rtp {secure} {'srtp' if secure else 'rtp'}://{SERVER}:5004?pkt_size={lab.choice([1200, 1400])}"

    lab.play(6, stream)


@scene(9)
def baresip(lab: Lab) -> None:
    """Calls between two softphones, with sound in both directions."""
    codecs = [("g711", 8000, 1), ("g722", 16000, 1), ("opus", 48000, 2), ("gsm", 8000, 1), ("g726", 8000, 1)]
    codec, rate, channels = lab.choice([*codecs, codecs[0]])
    lab.sh(f"ffmpeg -v error -f lavfi -i anoisesrc=r={rate}:d=5 -ac {channels} -fflags bitexact sound.wav")

    def phone(name: str, address: str) -> str:
        modules = "\n".join(f"module {module}.so" for module in (codec, "aufile", "srtp"))
        lab.write(
            f"{name}/config",
            f"""module_path /usr/lib/baresip/modules\n{modules}\nmodule_app account.so\nmodule_app menu.so\nsip_listen {address}:5060
            net_interface {address}\naudio_source aufile,/mnt/sound.wav\naudio_player aufile,/mnt/{name}/heard.wav\nrtcp_mux yes""",
        )
        lab.write(f"{name}/accounts", f"<sip:{name}@{address}>;regint=0;answermode=auto;{options}")
        return f"baresip -f {name}"

    options = f"ptime={lab.choice([20, 20, 30])}" + lab.maybe(";mediaenc=srtp", 0.3)
    lab.serve(phone("far", SERVER), udp={5060: "sip", None: "rtp"})
    lab.play(3, lambda: f"{phone('near', CLIENT)} -e '/dial sip:far@{SERVER}' -t 2")


def bind_to_stun(lab: Lab) -> None:
    async def aioice() -> None:
        import aioice

        link = aioice.Connection(ice_controlling=True, stun_server=(SERVER, 3478), use_ipv6=False)
        await link.gather_candidates()
        await link.close()

    lab.play(9, lambda: f"turnutils_stunclient {SERVER}", aioice, lambda: lab.run(f"stun {SERVER} 1", seconds=1))


@scene(4)
def coturn(lab: Lab) -> None:
    """It answers STUN, and relays nothing."""
    options = " ".join(
        lab.maybe(option) for option in ("--fingerprint", "--no-software-attribute", "--no-stun-backward-compatibility")
    )
    lab.serve(
        f"turnserver -n --stun-only --no-cli --no-tls --no-dtls --no-tcp -L {SERVER} -l stdout {options}", udp=STUN
    )
    bind_to_stun(lab)


@scene(6)
def webrtc(lab: Lab) -> None:
    """ICE, then DTLS, then media, all on one pair of ports. Such a flow is named by how it starts."""
    import aiortc
    from aiortc.mediastreams import AudioStreamTrack, VideoStreamTrack

    async def exchange(name: str) -> aiortc.RTCSessionDescription:
        while not (path := Path(f"{name}.sdp")).exists():
            await asyncio.sleep(0.05)
        text = path.read_text()
        path.unlink()
        return aiortc.RTCSessionDescription(text, name)

    def post(description: aiortc.RTCSessionDescription) -> None:
        Path("draft").write_text(description.sdp)
        Path("draft").rename(f"{description.type}.sdp")

    async def answer() -> None:
        while True:
            peer = aiortc.RTCPeerConnection(aiortc.RTCConfiguration(iceServers=[]))
            await peer.setRemoteDescription(offer := await exchange("offer"))
            if "m=audio" in offer.sdp:
                peer.addTrack(AudioStreamTrack())
            await peer.setLocalDescription(await peer.createAnswer())
            post(peer.localDescription)

    async def call() -> None:
        peer = aiortc.RTCPeerConnection(aiortc.RTCConfiguration(iceServers=[]))
        lab.choice(
            [
                lambda: peer.addTrack(AudioStreamTrack()),
                lambda: peer.addTrack(VideoStreamTrack()),
                lambda: peer.createDataChannel("chat"),
            ]
        )()
        await peer.setLocalDescription(await peer.createOffer())
        post(peer.localDescription)
        await peer.setRemoteDescription(await exchange("answer"))
        await asyncio.sleep(1 + 6 * lab.path.round_trip)
        await peer.close()

    lab.serve(answer, udp={None: "stun"})
    time.sleep(0.5)
    lab.play(4, call)


@scene(6)
def chromium_webrtc(lab: Lab) -> None:
    """A call between two peers in one page of Chromium would not cross the wire, so its far end is aiortc."""
    import aiortc
    from aiohttp import web
    from aiortc.mediastreams import AudioStreamTrack

    media = lab.choice(["{audio: true}", "{audio: true, video: true}"])
    page = f"""<script>(async () => {{
        const peer = new RTCPeerConnection({{bundlePolicy: "max-bundle"}});
        (await navigator.mediaDevices.getUserMedia({media})).getTracks().forEach(track => peer.addTrack(track));
        await peer.setLocalDescription();
        await new Promise(done => setTimeout(done, 500));
        const answer = await fetch("/offer", {{method: "POST", body: peer.localDescription.sdp}});
        await peer.setRemoteDescription({{type: "answer", sdp: await answer.text()}});
        setTimeout(() => location.reload(), 2000);
    }})()</script>"""

    async def show(_) -> web.Response:
        return web.Response(text=page, content_type="text/html")

    async def answer(request) -> web.Response:
        peer = aiortc.RTCPeerConnection(aiortc.RTCConfiguration(iceServers=[]))
        await peer.setRemoteDescription(aiortc.RTCSessionDescription(await request.text(), "offer"))
        peer.addTrack(AudioStreamTrack())
        await peer.setLocalDescription(await peer.createAnswer())
        return web.Response(text=peer.localDescription.sdp)

    site = web.Application()
    site.add_routes([web.get("/", show), web.post("/offer", answer)])
    lab.serve(lambda: web.run_app(site, port=80), {80: "http"}, udp={None: "stun"})
    lab.sh(f"ip route add default via {SERVER}")  # Chromium offers only an interface that has one
    devices = f"--use-fake-device-for-media-stream --use-fake-ui-for-media-stream --unsafely-treat-insecure-origin-as-secure=http://{SERVER}"
    rules = f"--host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE {SERVER}' --user-data-dir=profile"
    lab.run(f"{CHROMIUM} {devices} {rules} http://{SERVER}/", seconds=14)
