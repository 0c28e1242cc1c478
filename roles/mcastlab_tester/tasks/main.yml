---
- name: Measure
  when: not ansible_check_mode
  block:
    - name: Let the controller in
      ansible.builtin.import_tasks: attach.yml

    - name: Run the trials # noqa: run-once[task]
      ansible.builtin.command:
        argv: "{{ mcastlab_base_command + ['controller', 'measure'] }}"
        chdir: "{{ mcastlab_base_folder }}"
        stdin: "{{ mcastlab_tester_question | to_json }}"
      delegate_to: localhost
      become: false
      run_once: true
      changed_when: true
      register: mcastlab_tester_measured
      vars:
        mcastlab_tester_question:
          variables: "{{ mcastlab_plan_variables }}"
          assignment: "{{ mcastlab_plan_orders.assignment }}"
          out: "{{ mcastlab_plan_orders.out }}"
          draws: "{{ mcastlab_report | default(true) | bool }}"
          handovers: "{{ dict(ansible_play_hosts_all | zip(mcastlab_plan_hosts | map(attribute='mcastlab_tester_agent.handover'))) }}"

    - name: Tell where the report is, or which thresholds were missed # noqa: run-once[task]
      ansible.builtin.assert:
        that: mcastlab_tester_missed | length == 0
        success_msg: "Report: {{ mcastlab_plan_orders.out }}/report.html"
        fail_msg: "{{ mcastlab_tester_missed }}"
      vars:
        mcastlab_tester_missed: "{{ (mcastlab_tester_measured.stdout | from_json).missed }}"
      run_once: true
