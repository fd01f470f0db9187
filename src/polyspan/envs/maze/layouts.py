"""The mazes. `#` is a wall, `G` the goal, and `s` a cell where the agent may start."""

TRAINING = """
###########
#ssss#....#
#ssss#....#
#ssss.....#
#ssss#....#
#ssss#...G#
###########
"""

UNSEEN = {
    "moved-door": """
        ###########
        #ssss.....#
        #ssss#....#
        #ssss#....#
        #ssss#....#
        #ssss#...G#
        ###########
    """,
    "moved-goal": """
        ###########
        #ssss#G...#
        #ssss#....#
        #ssss.....#
        #ssss#....#
        #ssss#....#
        ###########
    """,
    "pillars": """
        ###########
        #ssss#....#
        #s#ss#.#..#
        #ssss.....#
        #ss#s#..#.#
        #ssss#...G#
        ###########
    """,
    "three-rooms": """
        #############
        #sss#...#...#
        #sss....#...#
        #sss#...#...#
        #sss#.......#
        #sss#...#..G#
        #############
    """,
    "four-rooms": """
        ###########
        #ssss#....#
        #ssss.....#
        #ssss#....#
        ##.#####.##
        #....#....#
        #.........#
        #....#...G#
        ###########
    """,
    "corridor": """
        ###########
        #ssss.....#
        #ssss####.#
        ######....#
        #....#.####
        #G........#
        ###########
    """,
}
