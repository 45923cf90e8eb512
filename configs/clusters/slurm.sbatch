#!/bin/sh
# Trains on a Slurm cluster. From the top of the repository:
#
#   sbatch configs/clusters/slurm.sbatch configs/pythia/1B.yml configs/local_setup.yml
#
# Flags given to sbatch win over the lines below: --nodes=8, --partition, --account.
# Five minutes before the time limit the run saves and exits 3; the same command resumes it.

#SBATCH --job-name=neox
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --output=neox-%j.log

exec "${NEOX:-build/neox}" train "$@" --set launcher=slurm
