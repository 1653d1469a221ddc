#!/bin/sh
# Makes water.tpr, a box of water for GROMACS.
set -e
gmx_mpi -quiet solvate -cs spc216 -box 4 -o water.gro
cat > water.top <<END
#include "oplsaa.ff/forcefield.itp"
#include "oplsaa.ff/spce.itp"
[ system ]
Water
[ molecules ]
SOL $(grep -c OW water.gro)
END
cat > water.mdp <<END
nsteps = 4000
dt = 0.001
coulombtype = PME
tcoupl = v-rescale
tc-grps = System
tau-t = 0.1
ref-t = 300
END
gmx_mpi -quiet grompp -f water.mdp -c water.gro -p water.top -o water.tpr -maxwarn 2
