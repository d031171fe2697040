# The component links only to the system's loader. A plugin is found when the program runs.
