---
- name: Check the hosts, then build the topology on them
  hosts: mcastlab
  become: true
  gather_facts: false
  any_errors_fatal: true
  vars:
    ansible_pipelining: true
    ansible_ssh_extra_args: -o ServerAliveInterval=15 -o ServerAliveCountMax=4
  roles:
    - mcastlab_check
    - mcastlab_node
    - { role: mcastlab_forwarder, when: mcastlab_plan_own.forwarder is truthy }
    - { role: mcastlab_netem, when: mcastlab_plan_own.is_impaired }
  tasks:
    - name: Install the tester
      ansible.builtin.import_role:
        name: mcastlab_tester
        tasks_from: install
