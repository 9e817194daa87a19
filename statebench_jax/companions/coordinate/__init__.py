"""alem: can three language agents work together over a long horizon?"""
