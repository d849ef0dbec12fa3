opd: {options: {teacher: teacher}, arm: {roles: {teacher: rloo}}}
