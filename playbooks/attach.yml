---
# For mcastlab itself, which then runs the trials through the agents.
- name: Provision
  ansible.builtin.import_playbook: provision.yml
- name: Let the controller in
  hosts: mcastlab
  become: true
  gather_facts: false
  any_errors_fatal: true
  vars:
    ansible_pipelining: true
    ansible_ssh_extra_args: -o ServerAliveInterval=15 -o ServerAliveCountMax=4
  tasks:
    - name: Do so
      ansible.builtin.import_role:
        name: mcastlab_tester
        tasks_from: attach
