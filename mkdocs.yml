site_name: mcastlab
site_description: What overlay multicast costs against native IP multicast
strict: true
# So that the pages also open as files.
use_directory_urls: false
hooks: [packaging/manual_site.py]
watch: [README.md]
extra_css: [docs/site.css]

theme:
  name: readthedocs
  # That script would come from another host.
  highlightjs: false
  navigation_depth: 2

markdown_extensions:
  - codehilite: {noclasses: true, guess_lang: false}
  - toc: {permalink: true}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Overview: README.md
  - Changelog: CHANGELOG.md
  - Tutorials:
      - docs/tutorials/first-finding.md
      - docs/tutorials/overlay-paper.md
      - docs/tutorials/iptv-failover.md
      - docs/tutorials/program-in-ci.md
  - "Guides: setting up":
      - docs/install.md
      - docs/no-root.md
      - docs/docker.md
      - docs/guest.md
      - docs/hosts.md
  - "Guides: describing a network":
      - docs/topologies.md
      - docs/backbones.md
      - docs/routing.md
      - docs/access.md
      - docs/events.md
  - "Guides: comparing overlays":
      - docs/modes.md
      - docs/overlays.md
      - docs/forwarders.md
      - docs/trees.md
      - docs/recovery.md
      - docs/studies.md
      - docs/bench.md
  - "Guides: measuring other traffic":
      - docs/programs.md
      - docs/pytest.md
      - docs/pair-tests.md
      - docs/streams.md
  - "Guides: looking inside":
      - docs/staying-up.md
      - docs/view.md
      - docs/observing.md
      - docs/diagnosis.md
  - "Reference: the lab":
      - docs/glossary.md
      - docs/commands.md
      - docs/library.md
      - docs/yaml.md
      - docs/impairments.md
  - "Reference: results":
      - docs/metrics.md
      - docs/thresholds.md
      - docs/report.md
      - docs/results.md
      - docs/benchmarks.md
  - "Reference: the tester":
      - docs/mcastperf.md
      - docs/testers.md
  - "Reference: the overlay daemon":
      - docs/relay.md
      - docs/relay-operations.md
      - docs/relay-lan.md
      - docs/relay-discovery.md
      - docs/relay-kernel.md
      - docs/relay-protocol.md
  - "Reference: contributing":
      - docs/architecture.md
      - docs/tests.md
