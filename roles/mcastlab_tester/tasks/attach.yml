---
- name: Start the agent
  mcastlab_attach:
  register: mcastlab_tester_agent
