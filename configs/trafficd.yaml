# Every setting of trafficd, at its default. A file needs only the keys that it changes, and flags override it.
# A key left empty keeps its default. Relative paths start from this file's folder.

interfaces: []        # for `run`; `any` is all of them
filter:               # BPF, as in tcpdump
model:                # from `trafficd train`; empty is the shipped one
baseline:             # from `trafficd baseline`; empty is the shipped one
eve:                  # a path or "-". Empty: none in replay, standard output in run, the log folder in the service
fast:                 # a path or "-", for alerts in Snort's fast format
host:                 # the name in each record; empty is this machine's
label_records:        # announce decisions on open flows. Empty: true in run, false in replay
stats_interval: 10    # seconds between stats records in run
workers: 1            # threads that share the flows; more than one also reads and writes on threads of their own

capture:
  promiscuous: true
  snap_length: 192    # bytes; enough for the headers of a tunnel in IPv6
  ring_megabytes: 64  # for each interface and worker

metrics:
  enabled: true
  address: 127.0.0.1
  port: 10987

flows:
  capacity: 1000000   # open flows, shared equally among the workers; past it, half-open ones are ended first
  key_by_tag: false   # keep equal addresses in different VLANs or VNIs apart
  timeouts:           # seconds without a packet
    opening: 70
    established: 600
    closed: 30        # stragglers within this time still count to their flow
    datagram: 60      # UDP and ICMP
    active: 3600      # a flow that goes on is reported this often

classifier:
  scoring: viterbi    # or forward
  exhaustive: false   # score every profile with no prefilter or early decision; over 100 times slower
  min_confidence:     # below it a flow is unknown; empty is the model's own

anomaly:
  enabled: true       # alarms and notices
  name_attacks: true  # if false, every alarm is header-anomaly
  suppress: []        # such as [{kind: beacon}, {kind: port-scan, network: 192.0.2.0/28}]
  streams: 32768      # sources and destinations watched at once
  trainer: baum-welch # or ant-colony, for `trafficd baseline`
  quantile: 0.001     # of the scores of normal windows; the threshold is twice that

training:
  unit: burst         # or packet
  length: 12          # units read of each flow
  packet_cap: 48      # data packets read of each flow
  features: [size, gap, head, tail]  # each is weighed, or dropped, on held-out flows; `joint` is size and gap in one
  codewords: 256      # by k-means, half for each direction
  exact_sizes: 6000   # frequent sizes that get a codeword each
  smoothing: true
  gapped: true        # insert and delete states
  surgery: true
  max_profiles: 1024  # the data decides, up to this; every class has one
  discriminative_rounds: 25  # at most; fewer on large data
  rejection: 0.82     # the share of held-out `other` flows that should come out unknown
  seed: 0
