"""What every computation needs: tasks, random streams, memory limits and linear algebra."""
