"""One recording, without a network: its checks, its cleaning and its pressure.

`simreal reconstruct` goes through these modules in order:

    first_pass      reads all frames once, finds the bodies (regions), and keeps a sample
    checks          asks whether the file is read correctly, by two laws of a flow (kinematics)
    cleaning        rejects wrong vectors (clusters), fills gaps (holes, splines), and removes
                    noise (patches)
    pressure_plan   decides which pressure the recording allows (withholding, fluids, forces)
    estimator       gives each frame's pressure (jitter, convection, edges) and its error
                    (uncertainty)
    pressure        integrates the momentum equation (differences, means)
    loads           gives the force on bodies

`chain` joins cleaning and pressure for a network that corrects them, and `sensor` estimates what
the PIV system did. `survey`, `refusals`, `problems` and `sizes` check a store before training.
"""
