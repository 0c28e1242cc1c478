---
galaxy_info:
  role_name: mcastlab_forwarder
  namespace: mcastlab
  author: mcastlab
  description: Whichever forwarder the plan names
  license: MIT
  min_ansible_version: "2.19"
dependencies: [mcastlab_plan]
