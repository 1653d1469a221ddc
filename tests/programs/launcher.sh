#!/bin/sh
# Imitates the launcher that it is named after, by setting that launcher's documented variables. It starts two ranks of
# the command after `--`. No real launcher requires the `--`, but this way rtrace need know none of the options.
echo "$*" > launched
while [ "$1" != -- ]; do shift; done
shift
for rank in 0 1; do
    case ${0##*/} in
        aprun) set_up="PALS_APID=app-$$ PALS_RANKID=$rank PALS_LOCAL_SIZE=2" ;;
        jsrun) set_up="LSB_JOBID=$$ JSM_NAMESPACE_RANK=$rank JSM_NAMESPACE_SIZE=2 JSM_NAMESPACE_LOCAL_SIZE=2" ;;
        ibrun) set_up="MPIRUN_ID=$$ MPIRUN_RANK=$rank MPIRUN_NPROCS=2 MV2_COMM_WORLD_LOCAL_SIZE=2" ;;
        flux) set_up="FLUX_JOB_ID=f$$ FLUX_TASK_RANK=$rank FLUX_JOB_SIZE=2" ;;
    esac
    env $set_up "$@" &
done
wait
