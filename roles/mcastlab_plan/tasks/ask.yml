---
- name: Check the hosts against the plan # noqa: run-once[task]
  ansible.builtin.command:
    argv: "{{ mcastlab_base_command + ['controller', 'plan'] }}"
    chdir: "{{ mcastlab_base_folder }}"
    stdin: "{{ mcastlab_plan_question | to_json }}"
  vars:
    mcastlab_plan_question:
      variables: "{{ mcastlab_plan_variables }}"
      nodes: "{{ dict(ansible_play_hosts_all | zip(mcastlab_plan_hosts | map(attribute='mcastlab_nodes', default={}))) }}"
      facts: "{{ dict(ansible_play_hosts_all | zip(mcastlab_plan_hosts | map(attribute='mcastlab_plan_inspection.facts'))) }}"
      tried: "{{ dict(ansible_play_hosts_all | zip(mcastlab_plan_tried)) }}"
  register: mcastlab_plan_answer
  delegate_to: localhost
  become: false
  run_once: true
  check_mode: false
  changed_when: false
